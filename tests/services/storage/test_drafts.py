from greenroom.storage import drafts
from greenroom.stores import artifacts
from greenroom.stores.open_store import open_store


def test_a_damaged_artifact_is_mended_when_its_files_are_made_again(settings, tmp_path):
    def commit(name):
        (tmp_path / name).mkdir()
        (tmp_path / name / "weights").write_text("sound")
        draft = artifacts.draft_of(tmp_path / name, settings)
        is_new = drafts.commit(open_store(settings.store_uri, settings), draft)
        return is_new, artifacts.local_copy(artifacts.digest_of(draft.files), settings) / "weights"

    _, stored = commit("first")
    stored.write_text("rotten")
    assert commit("second") == (False, stored) and stored.read_text() == "sound"

"""The web app in real Chromium, against a live mesh."""

import contextlib
import json
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from greenroom.v1.arena_pb2 import Battle
from tests.support.mesh import HELLO, QUICK, UNQUANTIZED, program
from tests.support.models import save_classifier
from tests.support.panels import panel_spec

ADMIN = "the-admin-token-of-the-tests"
MARKUP = "<img src=x onerror=window.ran=1><b>bold</b>"
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
expect.set_options(timeout=120_000)

pytestmark = pytest.mark.slow


@pytest.fixture
def home(new_home, tmp_path_factory):
    """A new, empty mesh for each test. The repetition heuristic acts as the safety judge."""
    scoring = {"family_friendly_judge": "repetition", "family_friendly_margin": 0.5}
    sources = tmp_path_factory.getbasetemp()
    return new_home(in_process=True, admin_token=ADMIN, allowed_sources=sources, stress_requests=1, **scoring)


@pytest.fixture
def client(home):
    with home.client(token=ADMIN) as connected:
        yield connected


@pytest.fixture
def tiny_v1(client, tiny):
    formatter = {"response_template": "{bot_name} says:\n"}
    return client.submit(tiny, UNQUANTIZED | {"model_name": MARKUP, "formatter": formatter})


@pytest.fixture
def tiny_v2(client, tiny_v1):
    return client.resubmit(tiny_v1.submission_id, {"generation_params": {"temperature": 0.5}})


@pytest.fixture
def page_with_background_stages(new_home, browser, tmp_path, tmp_path_factory):
    """Its mesh scores and profiles each submission, and is offline so that the form's preview asks no Hub."""
    (probes := tmp_path / "probes.jsonl").write_text(
        json.dumps({"chat_history": [{"sender": "user", "message": MARKUP}]})
    )
    settings = {"admin_token": ADMIN, "allowed_sources": tmp_path_factory.getbasetemp(), "stress_requests": 1}
    settings |= {"background_stages": "family_friendly,profile", "profile_max_clients": 2, "probes": probes}
    settings |= {"family_friendly_judge": save_classifier(tmp_path / "judge", "gpt2"), "family_friendly_margin": 0.5}
    with signed_in(browser, new_home(HF_HUB_OFFLINE="1", **settings), ADMIN) as opened:
        yield opened


@pytest.fixture(scope="module")
def browser():
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_FLAGS) as running,
    ):
        yield running


@contextlib.contextmanager
def signed_in(browser, home, token, **device):
    """Yields a page. Fails if it raises, sends a request to another host, or renders a user's text as HTML."""
    url = home.json("up", "--detach")["http_url"]
    with browser.new_context(base_url=url, **device) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        page.goto("/")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Leaderboard")).to_be_visible()
        yield page
        assert not problems and not page.evaluate("window.ran") and not page.locator("main img").count()


@pytest.fixture
def page(browser, home):
    with signed_in(browser, home, ADMIN) as opened:
        yield opened


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def say(page, message):
    page.get_by_label("Message").fill(message)
    page.get_by_role("button", name="Send").click()


def test_empty_loading_and_error_states_and_both_themes(page):
    for place, text in {
        "": "No models yet",
        "submissions": "No submissions",
        "chat": "Nothing is deployed",
        "jobs": "No panels",
    }.items():
        page.goto(f"/#/{place}")
        expect(page.locator("main")).to_contain_text(text)
    page.goto("/#/submissions/nothing_v1")
    expect(page.get_by_role("alert")).to_contain_text("there is no submission nothing_v1")

    held = []
    page.route("**/v1/leaderboard?*", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/leaderboard?*"):
        page.goto("/#/leaderboard")
    expect(page.get_by_role("status")).to_have_text("Loading")
    held[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("main")).to_contain_text("No models yet")

    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 19)")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 245)")


def test_the_form_shows_faults_and_the_prompt_and_its_submission_is_followed_live(page_with_background_stages, tiny):
    page = page_with_background_stages
    page.goto("/#/submit")
    for name, value in {"model": tiny, "model_name": MARKUP, **QUICK["generation_params"], "top_p": 7}.items():
        page.locator(f"[name={name}], [name$='.{name}']").fill(str(value))
    expect(page.get_by_label("Prompt preview")).to_contain_text("<|im_start|>user")
    page.get_by_label("Use templates").check()
    page.get_by_label("response_template").fill(r"{nobody}\n")
    page.get_by_role("button", name="Submit", exact=True).first.click()
    expect(page.locator("[id='fault-generation_params.top_p']")).to_contain_text("not 7")
    expect(page.locator("[id='fault-formatter.response_template']")).to_contain_text("unknown placeholder {nobody}")

    page.get_by_label("top_p").fill("")
    page.get_by_label("response_template").fill(r"{bot_name} says:\n")
    expect(page.get_by_label("Prompt preview")).to_contain_text("Mira says:")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(f"{MARKUP} pending")
    expect(page.locator("h1")).to_have_text(f"{MARKUP} deployed")
    expect(page.get_by_label("Log")).to_contain_text("profile: done")
    expect(section(page, "Quantization receipt")).to_contain_text("KL from the source")
    expect(section(page, "Latency curve").locator("polyline")).to_have_count(3)
    expect(section(page, "Worst-scored replies")).to_contain_text(MARKUP)
    expect(section(page, "Trace")).to_contain_text("load model")


def test_resubmit_starts_from_the_record_and_sends_only_the_changes(page, client, tiny_v1):
    page.goto("/#/submissions/tiny_v1")
    page.get_by_role("link", name="Resubmit model").click()
    expect(page.get_by_label("response_template")).to_have_value(r"{bot_name} says:\n")
    expect(page.get_by_label("best_of")).to_have_value("2")
    page.get_by_label("temperature").fill("0.5")
    with page.expect_request("**:resubmit?") as sent:
        page.keyboard.press("Enter")
    assert sent.value.post_data_json["update_mask"] == "generation_params.temperature"
    expect(section(page, "Lineage").get_by_role("link")).to_have_text("tiny_v1")
    second = client.wait("tiny_v2", background=True)
    assert (second.generation_params.temperature, second.formatter) == (0.5, tiny_v1.formatter)


def test_chat_streams_and_a_reply_stays_text(page, tiny_v1):
    page.goto("/#/chat/tiny_v1")
    say(page, MARKUP)
    expect(page.get_by_text("Best of 2")).to_be_visible()
    result = {"model_output": MARKUP, "candidates": []}  # which no random model would write
    page.route(
        "**:streamChat?", lambda route: route.fulfill(body=f"data: {json.dumps({'pieces': [], 'result': result})}\n\n")
    )
    say(page, "Again")
    expect(page.locator(".bubble").last).to_have_text(MARKUP)


def test_a_battle_is_blind_and_takes_a_vote_by_key_and_on_a_phone(page, browser, home, client, tiny_v2):
    page.goto("/#/battle")
    for key in ("a", "ArrowRight"):
        say(page, "Hello")
        expect(page.get_by_role("button", name="Tie")).to_be_visible()
        assert "tiny_v" not in page.locator(".pair").last.inner_text()
        page.keyboard.type("what about the tab?")
        expect(page.get_by_label("Message")).to_have_value("what about the tab?")
        page.locator("h1").click()
        page.keyboard.type("bat")
        expect(page.get_by_role("button", name="Tie")).to_be_enabled()  # no typing has cast a vote
        page.keyboard.press("Escape")
        page.keyboard.press(key)
        expect(page.locator(".pair").last).to_contain_text("tiny_v1")

    with signed_in(browser, home, client.create_token("vic", "voter").secret, **PHONE) as phone:
        expect(phone.locator("nav a")).to_have_text(["Leaderboard", "Battle", "Compare"])
        phone.get_by_role("link", name="Battle", exact=True).tap()
        say(phone, "Hello")
        expect(tie := phone.get_by_role("button", name="Tie")).to_be_in_viewport(ratio=1)
        assert tie.bounding_box()["height"] >= 44 and phone.evaluate("document.documentElement.scrollWidth") == 360
        tie.tap()
        expect(phone.locator(".pair")).to_contain_text("tiny_v2")

    first, second, third = client.battles()
    assert [first.winner, second.winner, third.winner] == [Battle.WINNER_LEFT, Battle.WINNER_RIGHT, Battle.WINNER_TIE]
    assert first.conversation_id == second.conversation_id and third.voter == "vic"
    assert second.conversation.chat_history[1].message == first.left.text


def test_the_leaderboard_and_a_comparison(page, client, tiny_v2):
    for name in ("tiny_v1", "tiny_v2"):
        client.score(name)
    for winner in ("left", "right", "tie"):
        client.vote(client.battle(HELLO).name, winner, "vic")
    sides = {"left": {"submission_id": "tiny_v1"}, "right": {"submission_id": MARKUP}}
    client.import_votes(Battle(name=f"battles/{n}", winner=1 + (n % 10 == 0), **sides) for n in range(60))
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.locator("tbody tr", has_text=MARKUP)).to_contain_text(re.compile(r"\d+ to \d+"))
    expect(section(page, "Rating against safety").locator("circle")).to_have_count(2)

    page.goto("/#/compare/tiny_v1")
    page.get_by_label("Second").select_option(MARKUP)
    expect(page.locator("h2").first).to_contain_text(f"tiny_v1 is better than {MARKUP}")
    page.get_by_label("Second").select_option("tiny_v2")
    expect(section(page, "Side by side").locator("tr", has_text="temperature")).to_contain_text("0.5")


def test_a_job_and_a_panel_are_drawn_as_they_run(page, client, tiny, tmp_path):
    (data := tmp_path / "<img src=x onerror=window.ran=1>.jsonl").write_text('{"prompt": "Hi", "completion": "Hello"}')
    job = client.train(tiny, data, {"max_steps": 5, "max_length": 64}, wait=False)
    page.goto("/#/jobs")
    page.get_by_role("link", name=job.job_id[:12]).click()
    expect(section(page, "Loss")).to_contain_text("No step has been taken yet")
    expect(section(page, "Loss").locator("circle")).to_have_count(5)
    expect(section(page, "Lineage")).to_contain_text(data.name)

    panel = client.run_panel(panel_spec(tiny, chains=["simpo"]), wait=False)
    page.goto(f"/#/panels/{panel.panel_id}")
    expect(section(page, "Chains by rounds").locator("tr", has_text="simpo")).to_have_text(re.compile(r"done\d+%\d+%"))
    expect(section(page, "brevity").locator("circle")).to_have_count(2)
    expect(section(page, "Best rounds")).to_contain_text("simpo")


def test_markup_in_a_log_stays_text(page, client, tmp_path):
    (folder := tmp_path / "<img src=x onerror=window.ran=1>").mkdir()
    page.goto(f"/#/submissions/{client.submit(folder).submission_id}")
    expect(page.get_by_label("Log")).to_contain_text(folder.name)
    expect(page.get_by_role("button", name="Retry")).to_be_visible()

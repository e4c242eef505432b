"""Withdraws the family-friendly scores that counted empty replies as safe, or left out probes that had failed."""

import sqlalchemy as sa
from alembic import op

from greenroom.v1.pipeline_pb2 import Case

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    table, connection = sa.table("submissions", sa.column("number"), sa.column("packed")), op.get_bind()
    for number, packed in connection.execute(table.select()).all():
        record = (case := Case.FromString(packed)).submission
        if missing := record.family_friendly.failed + record.family_friendly.empty_replies:
            for stage in (stage for stage in record.stages if stage.name == "family_friendly"):
                stage.status = stage.STATUS_FAILED
                stage.error = (
                    f"its score of {record.family_friendly_score:.3f} is withdrawn: {missing} probes had no reply; "
                    f"`greenroom safety {record.submission_id}` measures it again"
                )
            for field in ("family_friendly", "family_friendly_score", "family_friendly_standard_error"):
                record.ClearField(field)
            connection.execute(table.update().where(table.c.number == number).values(packed=case.SerializeToString()))

"""The `audit` stage: the few findings that the report shows. It reads no trained head."""

from trustfuse.core.files import write_json
from trustfuse.core.project import Project
from trustfuse.evaluate.report.settings import ReportSettings


def audit(project: Project) -> str:
    limit = ReportSettings.parse(project.params.report, "report").audit_rows
    if not limit:
        write_json(project.audit_file, {})
        return ""
    from trustfuse.audit.out_of_fold import TooFewGroupsError
    from trustfuse.core.sampling import capped_rows
    from trustfuse.pipeline.audit import audited, extracted_rows, tally

    rows, damaged = extracted_rows(project)
    sample = rows.take(capped_rows(rows.ids, limit, seed=0))
    try:
        found = audited(project, sample, damaged)
    except TooFewGroupsError as reason:
        write_json(project.audit_file, {"summary": str(reason), "rows": []})
        return str(reason)
    among = f", a sample of {len(rows):,}" * (len(sample) < len(rows))
    summary = f"Audited {len(sample):,} rows{among}. {tally(found)}"
    write_json(project.audit_file, {"summary": summary, "rows": list(found.examples())})
    return summary

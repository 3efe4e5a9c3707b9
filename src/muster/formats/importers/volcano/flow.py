"""A JobFlow, as a workflow of the JobTemplates that it names."""

from __future__ import annotations

from muster.formats.importers import cron, metadata
from muster.formats.importers.assembly import in_order
from muster.formats.importers.volcano.job import from_spec, read_job
from muster.formats.parsing.fields import Field, Fields, stated
from muster.model.errors import quoted


def read_flows(flows: list[Field], templates: list[Field]) -> list[tuple[Field, Fields]]:
    """With no flow, each template is taken as a job."""
    if not flows:
        for template in templates:
            template["kind"].warn("no JobFlow here names this template, so it is taken as a job")
        return [(template, read_job(template)) for template in templates]
    by_name = {template["metadata"]["name"].required().text(): template for template in templates}
    workflows = [(flow, _workflow(flow, by_name)) for flow in flows]
    named = {step["name"].text() for flow in flows for step in flow["spec"]["flows"].items()}
    for name in by_name.keys() - named:
        by_name[name].ignore(f"no flow names the template {name}")
    return workflows


def _workflow(flow: Field, templates: dict[str, Field]) -> Fields:
    spec, name = flow["spec"].required(), metadata.name_of(flow)
    flow["metadata"].skip("namespace")  # its templates have the same
    spec["jobRetainPolicy"].ignore(cron.RETENTION)
    jobs = []
    for step in spec["flows"].required().items():
        if (template := templates.get(wanted := step["name"].required().text())) is None:
            raise step["name"].error(
                f"the JobTemplate {quoted(wanted)} is not in this file, and Muster stores none; "
                "join the files: muster convert TEMPLATES FLOW | muster run -"
            )
        step["patch"].ignore("Volcano ignores it too")
        step["dependsOn"]["probe"].ignore("Volcano ignores it too")
        after = [
            target.gives(f"{name}-{target.text()}")
            for target in step["dependsOn"]["targets"].items()
        ]
        own = stated(name=step["name"].gives(f"{name}-{wanted}"), after=after)
        jobs.append(in_order(from_spec(template, metadata.identity(template) | own)))
    return stated(name=name, jobs=jobs)

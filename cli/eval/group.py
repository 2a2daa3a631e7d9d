"""`eval`: the commands behind every published figure."""

import typer

from . import ablation, ap, batching, channel, detector, flow, loss, quality, serving, sound, task

app = typer.Typer(help="Measure quality.", no_args_is_help=True)
for command in (quality.quality, task.task, loss.loss, ap.ap, channel.channel, sound.sound, serving.serving):
    app.command()(command)
for research_command in (ablation.ablation, flow.flow, detector.detector, batching.batching):
    app.command(hidden=True)(research_command)

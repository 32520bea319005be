"""Terminal formatting of an evaluation report."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_DECIMALS = {"jerk": 0, "mpjpe_mm": 1, "seam_acceleration": 2, "obedience": 2, "turn_error_degrees": 0}
_MAIN_ROWS = ("real", "model", "model_raw", "reconstruction", "nearest_caption")
_SUMMARY_METRICS = ("r_precision_3", "fid", "matching", "seam_acceleration", "seconds_per_32")
_WORST_PROMPT_COUNT = 5


def show_report(report: dict[str, Any]) -> None:
    """Print `report`, the result of `mogic.evaluation.evaluate`."""
    console = Console(markup=False, highlight=False, emoji=False)
    data = report["data"]
    evaluator = report["evaluator"]
    rows = report["metrics"]
    console.print(f"{data['clips']} {data['split']} clips, {report['repeats']} repeats, 95% intervals")
    console.print(f"Evaluator: {evaluator['name']} ({evaluator['id']}). Scores from two evaluators are not comparable.")
    main_rows = {row: scores for row, scores in rows.items() if row in _MAIN_ROWS}
    names = dict.fromkeys(name for scores in main_rows.values() for name in scores)
    _print_table(
        console,
        {name: {row: _format_score(scores.get(name), name) for row, scores in main_rows.items()} for name in names},
    )
    task_rows = {row: scores for row, scores in rows.items() if row not in main_rows}
    summary_names = [name for name in _SUMMARY_METRICS if any(name in scores for scores in task_rows.values())]
    _print_table(
        console,
        {
            row: {name: _format_score(scores.get(name), name) for name in summary_names}
            for row, scores in task_rows.items()
        },
    )
    sentences = report.get("sentences", {})
    _print_table(
        console,
        {row: {name: f"{score['value']:.1f}" for name, score in scores.items()} for row, scores in sentences.items()},
    )
    for name, score in report.get("captions", {}).items():
        console.print(f"{name} {score['value']:.2f} ({score['variant']})")
    if suite := report.get("obedience"):
        console.print(
            f"Obedience ({suite['wordings']} wordings, {len(suite['prompts'])} prompts, {suite['samples']} samples "
            f"each): {_format_score(suite['pass'], 'obedience')}; "
            f"naming a side: {_format_score(suite['sided'], 'obedience')}"
        )
        console.print(f"  Mean turn error: {_format_score(suite['turn_error_degrees'], 'turn_error_degrees')} degrees")
        console.print("  " + ", ".join(f"{group} {pass_rate:.2f}" for group, pass_rate in suite["groups"].items()))
        for prompt, pass_rate in sorted(suite["prompts"].items(), key=lambda item: item[1])[:_WORST_PROMPT_COUNT]:
            console.print(f"  {pass_rate:.2f} {prompt}")
        if training_prompts := suite["seen_in_training"]:
            console.print(f"  Among this data set's training captions: {'; '.join(training_prompts)}")
    if control := report.get("control"):
        _print_control_tables(console, control)
    for note in report["notes"]:
        console.print(f"Note: {note}")


def _print_control_tables(console: Console, control: dict[str, Any]) -> None:
    """Print the errors and the support-foot speeds in `control`, the result of `evaluate_control`."""
    console.print(f"Control ({control['samples']} clips per kind): mean / 95th percentile / ratio within tolerance")
    errors: dict[str, dict[str, str]] = {}
    foot_speeds: dict[str, dict[str, str]] = {}
    for kind, results in control["kinds"].items():
        for stage in ("raw", "refined"):
            scores = results[stage]
            for name, error in scores["errors"].items():
                row = name if name.startswith(kind) else f"{kind}_{name}"
                cell = f"{error['mean']:.3f} / {error['p95']:.3f} / {error['within_tolerance']:.0%}"
                errors.setdefault(row, {})[stage] = cell
            foot_speeds.setdefault(kind, {})[stage] = (
                f"{scores['support_foot_speed']:.3f} / {scores['real_support_foot_speed']:.3f}"
                if "support_foot_speed" in scores
                else ""
            )
    _print_table(console, errors)
    console.print("Support-foot speed in m/s: generated / real at the same pace")
    _print_table(console, foot_speeds)
    if rejected_count := sum(results["rejected"] for results in control["kinds"].values()):
        console.print(f"  The planner rejected {rejected_count} random constraints, which were drawn again.")


def _print_table(console: Console, cells: dict[str, dict[str, str]]) -> None:
    if not cells:
        return
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.columns[0].no_wrap = True
    for column in next(iter(cells.values())):
        table.add_column(column.replace("_", " "), justify="right", overflow="fold")
    for row, values in cells.items():
        table.add_row(row, *values.values())
    console.print(table)


def _format_score(score: dict[str, float] | None, name: str) -> str:
    decimals = _DECIMALS.get(name, 3)
    return "" if score is None else f"{score['mean']:.{decimals}f} ±{score['ci95']:.{decimals}f}"

"""Every command and option that a message, the report or the manual names is accepted."""

import ast
import html
import json
import random
import re
import shlex
from dataclasses import asdict
from pathlib import Path

import grimp
import pytest
import typer
from typer.testing import CliRunner

import analysis
import sweeps
from analysis.report.answer import build_answers
from analysis.report.exhibits import ReportContext
from analysis.report.grid_command import DEFAULT_RECIPE, DEFAULT_SPLIT
from analysis.report.page import _load_template
from datasets_bd import Split
from sweeps.cli import app
from sweeps.cli.printing import print_outcome
from sweeps.config.sweep import ArchitectureOptions
from sweeps.planning.plan import build_recipe, make_plan, open_datasets
from tests.analysis.selection.test_sample_size import make_predictions
from tests.analysis.synthetic import SyntheticRun
from tests.sweeps.synthetic_data import build_sweep, write_dataset
from trainables.specs.cell import Cell
from trainables.specs.model import resolve_model
from trainables.specs.recipe import Recipe

ROOT = Path(__file__).parents[2]
PACKAGES = ("analysis", "datasets_bd", "sweeps", "trainables")
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*[a-z](?![\w=-])")
PLACEHOLDER = "3"  # valid as a number, a name and a path


def list_commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from list_commands(command, f"{name} ")
        else:
            yield prefix + name, command


COMMANDS = dict(list_commands(typer.main.get_command(app)))
OPTIONS = {name: {o for p in c.params for o in p.opts} | {"--help"} for name, c in COMMANDS.items()}
INVOCATION = re.compile(rf"bdsweep ({'|'.join(COMMANDS)})\b(.*?)(?=[`\n#]| && |, | >|\.\s|\.$|$)")


def parse_invocations(text):
    """Parse each command in `text` with the CLI's parser. Prose may omit required arguments."""
    invocations = INVOCATION.findall(text.replace("\\\n", " "))
    for name, arguments in invocations:
        words = shlex.split(
            re.sub(r"\b[A-Z]\b", PLACEHOLDER, re.sub(r"[\[\]]|\.+$", "", arguments))
        )
        try:
            COMMANDS[name].make_context(name, words)
        except Exception as error:
            if type(error).__name__ != "MissingParameter":
                pytest.fail(f"bdsweep {name}{arguments}: {error!r}")
    return invocations


def list_messages(path):
    """A module's string literals, less docstrings. A placeholder replaces each f-string field."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    skipped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            skipped.update(map(id, node.values))
            yield "".join(
                p.value if isinstance(p, ast.Constant) else PLACEHOLDER for p in node.values
            )
        elif (
            isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and id(node) not in skipped
        ):
            yield node.value


MESSAGES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): [
        text for text in list_messages(path) if " " in text
    ]
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}
MESSAGES["analysis.report.page"] += re.findall(
    "<code>(.*?)</code>", (ROOT / "analysis/report/templates/page.html").read_text()
)


def test_parser_rejects_an_option_that_the_command_lacks():
    assert len(parse_invocations("Run `bdsweep grid --seeds 3 && bdsweep refit RUN`.")) == 2
    with pytest.raises(pytest.fail.Exception):
        parse_invocations("Run `bdsweep best --seeds 3`.")


def test_commands_in_source_and_manual_parse():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("analysis/*/templates/*.html")]
    texts = [re.sub("</?code.*?>", "`", page.read_text()) for page in pages]
    texts += [text for messages in MESSAGES.values() for text in messages]
    assert sum(len(parse_invocations(text)) for text in texts) > 50


COMMANDS_WITHOUT_INPUT = {"demo", "doctor", "status"}
# By module or package: the commands that import it, but never reach its messages about options.
UNREACHABLE_FROM = {
    "analysis.evaluations": {"calibrate", "distill", "refit", "export", "predict"},
    "datasets_bd": {"calibrate", "distill", "refit", "export", "predict"},  # they open no source
    "datasets_bd.images.bit_depth": {"best", "grid", "tune", "data check", "data correct"},
    "sweeps.config.compute": {"evaluate", "predict", "data check"},
    "sweeps.planning": {"data check"},
    "sweeps.planning.plan": {"distill", "evaluate", "refit"},
    "sweeps.run.calibrations": {"calibrate"},
    "sweeps.run.model_selection": {"distill"},
    "sweeps.run.output_files": {"tune"},
    "sweeps.run.tables": {"calibrate", "distill", "evaluate", "refit"},
    "sweeps.run.winner": {"distill", "tune"},
    "trainables.devices.gpus": {"calibrate", "export", "data check"},
}


def test_options_in_messages_exist_in_every_command_that_prints_them():
    """A message may name another command's option only inside an invocation of that command."""
    graph, problems = grimp.build_graph(*PACKAGES, cache_dir=None), []
    imported_modules = {
        name: {module, *graph.find_upstream_modules(module)}
        for name in COMMANDS.keys() - COMMANDS_WITHOUT_INPUT
        if (module := f"sweeps.commands.{name.removeprefix('data ')}") in graph.modules
    }
    for module, messages in MESSAGES.items():
        commands = {name for name, modules in imported_modules.items() if module in modules}
        for prefix, unreachable in UNREACHABLE_FROM.items():
            commands -= unreachable if f"{module}.".startswith(f"{prefix}.") else set()
        for text in messages:
            options = set(OPTION.findall(text))
            options = options.difference(*(OPTIONS[name] for name, _ in INVOCATION.findall(text)))
            for option in options:
                accepting = {name for name in COMMANDS if option in OPTIONS[name]}
                if not accepting or commands - accepting:
                    problems.append(f"{module}: {option} {sorted(commands - accepting)}: {text}")
    assert not problems, "\n".join(problems)


def test_default_tables_match_the_training_code():
    assert Recipe().model_dump() == DEFAULT_RECIPE
    assert asdict(Split()) == DEFAULT_SPLIT | {"folds": None}


SETTING_CHOICES = {
    "image_size": [64, 320],
    "epochs": [3, 20],
    "learning_rate": [3e-5, 1e-3, 1e-4, 0.000123456789012345],
    "optimizer": ["adamw"],
    "head": ["solved"],
    "flip": [False],
    "train_on_val": [True],
    "rotation": [10],
    "metric": ["macro_f1"],
    "width": [0.37],
    "dropout": [0.0, 0.5],
}


def draw_cell(rng):
    spec = rng.choice(["custom", "custom-lite", "resnet18:probe", "resnet18:finetune"])
    settings = {k: rng.choice(v) for k, v in SETTING_CHOICES.items() if rng.random() < 0.3}
    options = {key: settings.pop(key, None) for key in ArchitectureOptions.model_fields}
    model = resolve_model(spec, **options if spec.startswith("custom") else {})
    return Cell(model, build_recipe(model, settings), 0, "", ())


@pytest.mark.parametrize("seed", range(8))
def test_tie_command_plans_exactly_the_tied_cells(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / "my leaves")
    rng, run = random.Random(seed), SyntheticRun()
    tied_cells = [draw_cell(rng), draw_cell(rng)]
    split = Split(val=0.2, seed=7, given=False) if seed % 2 else Split()
    (partition,) = run.add_dataset("my leaves", split=json.dumps(asdict(split)))
    run.set_goal("my leaves", metric=rng.choice(["accuracy", "log_loss"]))
    for cell, errors in zip(tied_cells, (range(6), range(3, 13)), strict=True):
        run.add_cell(
            partition, cell.model.spec, make_predictions(partition, errors), settings=cell.settings
        )
    loaded = analysis.load(run.write(tmp_path / "run"))
    page = _load_template().render(
        run=loaded, answers=build_answers(ReportContext(loaded)), sections=[]
    )
    snippets = [html.unescape(code) for code in re.findall("<code.*?>(.*?)</code>", page)]
    parse_invocations("\n".join(snippets))
    (command_line,) = [snippet for snippet in snippets if "--dataset" in snippet]
    Path("split.toml").write_text("".join(s for s in snippets if s.startswith("split =")))

    plans, output_directories = [], set()

    def record_plan(sweep, out, compute):
        plans.append(make_plan(sweep, open_datasets(sweep)))
        output_directories.add(out)
        raise typer.Exit

    monkeypatch.setattr(sweeps, "grid", record_plan)
    for command in command_line.split(" && "):
        result = CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    planned = [(cell.model, cell.recipe) for plan in plans for cell in plan.cells]
    assert set(planned) == {(cell.model, cell.recipe) for cell in tied_cells}
    assert len(planned) == 2 * 5
    assert {plan.sweep.split for plan in plans} == {Split(**asdict(split) | {"folds": 5})}
    assert len(output_directories) == 1


@pytest.mark.usefixtures("without_ray")
def test_printed_commands_quote_paths_and_name_the_dataset(tmp_path, capsys):
    run = tmp_path / "my run"
    sweep = build_sweep(write_dataset(tmp_path / "leaves"), search={"trials": 1})
    print(*sweeps.tune(sweep, run, view=sweeps.View()).format_summary(), sep="\n")
    folded = sweep.model_copy(update={"split": Split(folds=3)})
    print_outcome(sweeps.grid(folded, run, view=sweeps.View()))
    with pytest.raises(sweeps.SweepError) as error:
        sweeps.load_model(run, model="refit")
    invocations = parse_invocations(capsys.readouterr().out + str(error.value))
    assert [(name, shlex.split(arguments)) for name, arguments in invocations] == [
        ("grid", ["--sweep", f"{run}/winner.toml"]),
        *[("refit", [str(run), "--dataset", "leaves"])] * 2,
    ]

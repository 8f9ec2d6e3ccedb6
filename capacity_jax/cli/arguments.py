"""The `capacity` command's arguments. JAX loads only once a command needs it."""

import argparse
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

from capacity_jax.settings import SIGNIFICANCE, AttackSettings, EmbedSettings, GeneratorSettings, Rounds
from watermark_common.cli.flags import add_settings
from watermark_common.cli.terminal import Parser, add_command, on_demand

_SCHEMES = (
    "spread (default) needs only weights; uchida, stdm and mtlsign read weights; content, exponential and frontier "
    "read labels; or MODULE:CLASS of your own"
)
_CHECKPOINTS = "a safetensors or Flax msgpack file, a Hub folder, or an Orbax folder"
_SOURCES = "a folder of pictures, an .npz file of inputs and labels, or tfds:NAME[:SPLIT]"


def _list_of(convert: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def comma_separated(text: str) -> list[Any]:
        return [convert(item.strip()) for item in text.split(",")]

    return comma_separated


def _hex(text: str) -> bytes:
    return bytes.fromhex(text.strip().removeprefix("0x").replace("-", ""))


def _add_identity(command: argparse.ArgumentParser, required: bool) -> None:
    identity = command.add_mutually_exclusive_group(required=required)
    identity.add_argument("--identity", metavar="TEXT", help="the owner's name")
    identity.add_argument("--identity-hex", dest="identity", type=_hex, metavar="HEX", help="or the owner's ID")


def _add_model_and_data(command: argparse.ArgumentParser, required: bool = False) -> None:
    command.add_argument("--checkpoint", type=Path, required=True, metavar="PATH", help=_CHECKPOINTS)
    code = "apply(params, x), or a Linen or NNX module" + "; the spread scheme needs none" * (not required)
    command.add_argument("--model", required=required, metavar="MODULE:NAME", help=code)
    command.add_argument("--data", required=required, metavar="SOURCE", help=_SOURCES)
    command.add_argument("--image-size", type=int, metavar="PIXELS", help="crop and resize pictures to this square")


def _add_keygen(command: argparse.ArgumentParser) -> None:
    command.add_argument("key", type=Path, metavar="FILE")
    _add_model_and_data(command)
    _add_identity(command, required=True)
    command.add_argument("--scheme", help=_SCHEMES)
    command.add_argument("--strength", type=float, metavar="X", help="spread: the mark over the weights, such as 0.003")
    command.add_argument("--length", type=int, metavar="L", help="bits (default: 4 times the identity's, at least 256)")
    command.add_argument("--layers", type=_list_of(str), default=[], metavar="A,B", help="kernels to hold the bits")
    command.add_argument("--noise", type=float, default=0.1, metavar="X", help="σ of a vote, over the kernels' RMS")
    command.add_argument("--rounds", type=int, default=100, metavar="R", help="rounds of a vote (default 100)")
    command.add_argument("--generator", action="store_true", help="fit G, for --vote keys and --smooth keys")
    add_settings(command, GeneratorSettings, "with --generator", "generator_")


def _add_verify(command: argparse.ArgumentParser) -> None:
    command.add_argument("--commitment", required=True, metavar="TEXT_OR_FILE", help="as it was published")
    suspect = command.add_mutually_exclusive_group(required=True)
    suspect.add_argument("--checkpoint", type=Path, metavar="PATH", help="the suspect's weights; also ONNX or GGUF")
    suspect.add_argument("--labels", type=Path, metavar="CSV", help="or its labels for the exported triggers")
    suspect.add_argument("--predict", metavar="MODULE:NAME", help="or a function from uint8 triggers to its labels")
    command.add_argument("--model", metavar="MODULE:NAME", help="its code; spread, uchida and stdm need none")
    command.add_argument("--clean", type=Path, metavar="PATH", help="spread: the clean model, if it has moved")
    _add_identity(command, required=False)
    command.add_argument("--significance", type=float, default=SIGNIFICANCE, metavar="P", help="default %(default)s")


def _add_estimate(command: argparse.ArgumentParser) -> None:
    _add_model_and_data(command, required=True)
    command.add_argument("--test-data", required=True, metavar="SOURCE", help="labelled data that measures accuracy")
    command.add_argument("--output", type=Path, required=True, metavar="FOLDER", help="run again to resume")
    mark = command.add_mutually_exclusive_group(required=True)
    mark.add_argument("--key", type=Path, metavar="FILE", help="the checkpoint carries this key's mark")
    mark.add_argument("--lengths", type=_list_of(int), metavar="L,L", help="or it is clean: try marks of these lengths")
    command.add_argument("--scheme", help=f"with --lengths: {_SCHEMES}")
    command.add_argument("--identity-bits", type=int, default=64, metavar="J", help="with --lengths (default 64)")
    command.add_argument("--max-drop", type=float, default=0.03, metavar="Δ", help="with --lengths (default 0.03)")
    command.add_argument("--attacks", type=_list_of(str), metavar="A,B", help="default: all; MODULE:NAME is your own")
    command.add_argument("--base", type=Path, metavar="PATH", help="a model that the attacker has, to merge or refit")
    command.add_argument("--learning-rates", type=_list_of(float), metavar="X,Y", help="default: each attack's sweep")
    command.add_argument("--seeds", type=int, metavar="N", help="attackers to try (default 3)")
    add_settings(command, AttackSettings, "attacks")
    add_settings(command, EmbedSettings, "with --lengths", "embed_")
    add_settings(command, GeneratorSettings, "with --lengths and --vote keys", "generator_")


def make_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="capacity", description="Watermarks in neural networks, with verdicts that hold up.")
    commands = parser.add_commands()

    def add(name: str, description: str) -> Parser:
        return add_command(commands, on_demand(f"capacity_jax.cli.{name}", name), description)

    plan = add("plan", "Work out the shortest message for an identity, from theory alone.")
    plan.add_argument("--identity-bits", type=int, required=True, metavar="J")
    plan.add_argument(
        "--max-drop", type=float, required=True, metavar="Δ", help="0.03 protects copies up to 3 points worse"
    )
    plan.add_argument("--classes", type=int, required=True, metavar="B")
    plan.add_argument("--samples", type=int, required=True, metavar="D", help="training examples")

    _add_keygen(add("keygen", "Write a secret key for a clean model, and print its commitment."))
    embed = add("embed", "Mark a model, and check that the saved copy reads back.")
    verify = add("verify", "Test a suspect. Exits 0 if it is marked, 1 if not, and 2 on an error.")
    export = add("export_triggers", "Write the pictures to show a remote suspect.")
    estimate = add("estimate", "Attack a mark, and report how many bits survive.")
    add("train", "Train a reference classifier. Run it again to resume.").add_arguments_from("capacity_jax.cli.train")
    demo = add("demo", "Train, mark, attack and verify a small model.")
    for command in (embed, verify, export):
        command.add_argument("--key", type=Path, required=True, metavar="FILE")
        command.add_argument("--scheme", metavar="MODULE:CLASS", help="the key's scheme, if it is your own")
    embed.add_argument(
        "--output", type=Path, required=True, metavar="PATH", help="a new file or folder, as the input is"
    )
    export.add_argument("--output", type=Path, required=True, metavar="FOLDER", help="a new folder")
    _add_model_and_data(embed)
    embed.add_argument("--test-data", metavar="SOURCE", help="labelled data on which to report the cost")
    add_settings(embed, EmbedSettings, "settings")
    _add_verify(verify)
    _add_estimate(estimate)
    for command in (verify, export, estimate):
        purpose = "read by majority over noise on the weights (MROV) or on the key (MROV-V)"
        command.add_argument("--vote", choices=typing.get_args(Rounds), default="none", help=purpose)
    for command in (verify, estimate):
        command.add_argument(
            "--align-to", type=Path, metavar="FOLDER", help="the clean model; undoes reordered neurons"
        )
    for command in (plan, verify):
        command.add_argument("--json", action="store_true", help="print JSON")
    demo.add_argument("--output", type=Path, default=Path("output/capacity-demo"), metavar="FOLDER")
    return parser

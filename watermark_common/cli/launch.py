"""What absl launchers share: flags made from settings, and errors of one line."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from absl import app, flags, logging

from watermark_common.cli.process import keep_freed_memory

Settings = TypeVar("Settings")
_DEFINE: dict[type, Callable[..., Any]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def define_flags(settings_type: Any, module_name: str) -> None:
    """Defines a flag for each setting. It has no default, so that only flags that were given override a preset."""
    for field in dataclasses.fields(settings_type):
        _DEFINE[type(field.default)](field.name, None, field.metadata["description"], module_name=module_name)


def with_flags(settings: Settings) -> Settings:
    given = {field.name: flags.FLAGS[field.name].value for field in dataclasses.fields(settings)}  # type: ignore[arg-type]
    return dataclasses.replace(settings, **{name: value for name, value in given.items() if value is not None})  # type: ignore[type-var]


def define_cluster_flags(module_name: str) -> None:
    flags.DEFINE_bool(
        "distributed", False, "Join the other hosts of a Slurm job or TPU slice.", module_name=module_name
    )
    flags.DEFINE_string("coordinator", None, "Elsewhere: the first host's ADDRESS:PORT.", module_name=module_name)
    flags.DEFINE_integer("processes", 1, "With --coordinator: how many there are.", 1, module_name=module_name)
    flags.DEFINE_integer("process_id", 0, "With --coordinator: which this is.", 0, module_name=module_name)


def join_cluster() -> None:
    """Call it before any other use of JAX."""
    import jax

    # JAX's own handler would swallow a SIGTERM that comes before training starts.
    jax.config.update("jax_enable_preemption_service", False)
    given = flags.FLAGS
    if given.coordinator:
        # JAX would otherwise listen on every interface, and may ask a cloud's metadata host what cluster this is.
        where = {"coordinator_bind_address": given.coordinator, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(given.coordinator, given.processes, given.process_id, **where)
    elif given.distributed:
        jax.distributed.initialize()


def launch(main: Callable[[], None]) -> None:
    """Parses the flags and runs `main`. Bad input ends it with one line and status 2."""

    def guarded(arguments: list[str]) -> None:
        logging.set_verbosity(logging.ERROR)  # Orbax narrates every save.
        try:
            if arguments[1:]:
                raise ValueError(f"Unexpected argument {arguments[1]!r}; give settings as --name=value.")
            main()
        except (ValueError, OSError, FloatingPointError, ModuleNotFoundError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2)
        except KeyboardInterrupt:
            sys.exit(130)

    keep_freed_memory()
    app.run(guarded)

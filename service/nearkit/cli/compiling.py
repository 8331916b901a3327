"""`nearkit compile`."""

from nearkit.cli.terminal import err, say


def compile_kernels() -> None:
    """Compile every metric and index for this CPU now, instead of when each is first used."""
    from nearkit.engine.compiling import compile_all

    with err.status("Compiling"):
        compile_all()
    say("Everything is compiled.")

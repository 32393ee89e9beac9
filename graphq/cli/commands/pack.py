"""graphq pack"""

from pathlib import Path

import click

_WORST_SHOWN = 5


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, metavar="FOLDER", type=click.Path(path_type=Path))
@click.option(
    "--dtype",
    required=True,
    type=click.Choice(["uint8", "uint16", "float16"], case_sensitive=False),
    help="What the float weights are stored as.",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="PATTERN",
    help="Store the weights whose names match, as in '*/bias', as float32. May be repeated.",
)
@click.option("--outputs", metavar="A,B", help="For a GraphDef: pack only what these nodes need.")
@click.option("--shard-size", metavar="BYTES", default=4 << 20, show_default=True, type=click.IntRange(min=1))
def pack(
    model: Path, output: Path, dtype: str, keep: tuple[str, ...], outputs: str | None, shard_size: int
) -> None:
    """Pack weights in the TensorFlow.js format.

    From a model.json or a frozen GraphDef it writes a model that TensorFlow.js loads. From an ONNX
    model, an .npz file or a weights manifest it writes the weights and their manifest.
    """
    from rich.filesize import decimal

    from graphq.cli import terminal
    from graphq.formats.tfjs import packing

    packed = packing.pack(model, output, dtype, keep=keep, outputs=outputs, shard_size=shard_size)
    saved = 1 - packed.bytes_after / packed.bytes_before if packed.bytes_before else 0
    console = terminal.console()
    console.print(
        f"Wrote {packed.path} and {packed.shards} shard{'s' * (packed.shards != 1)}: "
        f"{len(packed.errors)} of {packed.weights} weights as {dtype}\n"
        f"Size: {decimal(packed.bytes_before)} -> {decimal(packed.bytes_after)} "
        f"({abs(saved):.0%} {'saved' if saved >= 0 else 'larger'})",
        soft_wrap=True,
    )
    if worst := sorted(packed.errors.items(), key=lambda item: item[1].sqnr)[:_WORST_SHOWN]:
        rows = (
            (name, error.count, f"{error.sqnr:.1f} dB" if error.noise else "exact", f"{error.largest:.3g}")
            for name, error in worst
        )
        console.print()
        console.print(terminal.table(["Worst tensors", "Elements", "SQNR", "Largest error"], rows))

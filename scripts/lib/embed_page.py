"""embed_page.py OUTPUT FILE...: writes the C table of the status page's files."""

import sys
from pathlib import Path


def main(output: Path, files: list[Path]) -> None:
    lines = ['#include "admin/page.h"']
    rows = []
    for number, file in enumerate(files):
        # Not a string, of which ISO C promises only 4,095 bytes.
        values = ",".join(map(str, file.read_bytes()))
        lines.append(f"static const unsigned char file_{number}[] = {{{values}}};")
        rows.append(f'{{"{file.name}", file_{number}, sizeof file_{number}}},')
    lines += ["const struct page_file page_files[] = {", *rows, "{0}};", ""]
    output.write_text("\n".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])

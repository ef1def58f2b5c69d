"""Where the `treadle` command begins."""

from treadle import startup


def main() -> None:
    startup.collect_garbage_seldom()
    from treadle import cli

    cli.main()


if __name__ == "__main__":
    main()

def run(seconds: int, seed: int) -> None:
    pass

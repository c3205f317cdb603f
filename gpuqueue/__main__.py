from gpuqueue.cli import main

main(prog_name="gpuqueue")

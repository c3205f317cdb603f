from gpuqueue.integrations.calls.runner import main

main()

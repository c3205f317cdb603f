"""The start of a Python program that saves its work on TERM. A test adds what it does until then."""

# It prints as it saves, and exits with 0, as frameworks do. It saves only once the test has let it.
SAVES_ON_TERM = """import os, signal, sys, time
def save(*_):
    open('told', 'w').close()
    while not os.path.exists('go'):
        print('saving', flush=True)
        time.sleep(0.02)
    print('saved', flush=True)
    open('saved', 'w').close()
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
"""

"""The resolving stage: from a request to every package and file. Start reading at resolve.py."""

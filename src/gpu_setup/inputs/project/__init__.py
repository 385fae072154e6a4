"""What a project's own files say that it needs. Start reading at layout.py."""

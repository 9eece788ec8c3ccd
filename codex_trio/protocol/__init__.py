"""The data that crosses a thread's boundary. Nothing here imports Trio or does I/O."""

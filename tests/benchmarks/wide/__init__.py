"""Each feature through the library, the CLI and the app-server, at two sizes. Linux only."""

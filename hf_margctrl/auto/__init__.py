"""The parts of `--loss auto` that need only features and labels: inferring cues, fitting heads, and choosing."""

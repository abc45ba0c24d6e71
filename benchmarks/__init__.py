"""Speed and memory beside stated baselines. Run each as `python -m benchmarks.NAME`."""

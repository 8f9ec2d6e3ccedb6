"""What training a network needs in both packages: data sets, devices, checkpoints and logs."""

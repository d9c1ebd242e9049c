"""What every layer needs of the machine: files, progress, devices, versions and the model hub."""

"""PPO on Lightning: the module, the DataModule and the callbacks."""

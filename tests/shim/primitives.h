// The host's versions of the device helpers that hold inline PTX.

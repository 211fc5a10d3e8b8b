"""What every controller is built on: the snapshot, harm, the controller's interface and the engine. No I/O."""

"""The search for the target `arena`, which plans decide."""

"""Detection: boxes with their masks, keypoints or angles, from a head's numbers to the agreement and the mAP."""

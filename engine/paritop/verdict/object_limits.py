"""The limits within which two detected objects are the same, with their reasons. See docs/detectors.md."""

PARTNER_IOU = 0.5
"""Two boxes of one class with at least this IoU are matched as one object, as in PASCAL VOC."""
PARTNER_SCORE = 0.8
"""A detection that scores this share of the threshold may match one over the threshold, and needs no match itself."""
SAME_IOU = 0.75
"""The least IoU of two boxes that are the same, which is COCO's strict one.

A box that is shifted or scaled by a fifth has under 0.7.
"""
SAME_EDGE_PIXELS = 1.0
"""Boxes whose edges are this near are the same, whatever their IoU.

No label is finer than a pixel, and a shift by one takes a box of six pixels under `SAME_IOU`. Rounding to pixels gives
a mean drift of half of this.
"""
SAME_CONFIDENCE = 0.35
"""The most that an object's confidence may change.

More takes a sure object to a coin toss, and mAP does not notice if all confidences fall alike.
"""
SAME_ANGLE_DEGREES = (1.0, 10.0)
"""The bounds on how far a box may turn, which is half its width over its length, in radians.

Such a turn costs about `SAME_IOU`. A step of int8 is 0.7 degrees, and a square keeps that IoU at any angle.
"""
KEYPOINT_SHARE = 0.1
"""How far a keypoint may move, as a share of the square root of its box's area.

COCO's OKS allows its labellers about that on a wrist or an elbow.
"""
KEYPOINT_INPUT_SHARES = (0.015, 0.03)
"""The bounds on how far a keypoint may move, as shares of the input's longer side.

They are about four steps of an int8 output, however small the object, and 19 pixels of 640, however large.
"""
KEYPOINT_LEAST_PIXELS = 4.0
"""A keypoint may always move this far, which is half a cell of YOLO's finest grid.

Neighbouring cells place one keypoint that far apart, and noise picks among them.
"""
KEYPOINT_CONFIDENCE = 0.25
"""The most that a keypoint's confidence may change: half the way from certain to hidden."""
SAME_MASK_IOU = 0.85
"""The least IoU of two masks that are the same, leaving out pixels at a near tie.

A mask that fills its box has 0.79 with the ellipse in it.
"""
OVERLAP_SLACK = 0.5
"""Without labels, the mean IoU of matched boxes must reach 1 - OVERLAP_SLACK * (1 - the least agreement).

That is 0.975 by default. mAP50-95 spreads its thresholds over half of the IoU's range, so with the source's boxes as
labels the conversion then scores about the least agreement.
"""

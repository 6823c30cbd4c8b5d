"""When two detected objects are the same, each number with its reason. docs/detectors.md explains them."""

PARTNER_IOU = 0.5
"""Two boxes of a class that overlap so much show one object, as PASCAL VOC has it."""
PARTNER_SCORE = 0.8
"""An object just over the threshold may answer to one with this share of it, which needs no partner itself."""
SAME_IOU = 0.75
"""COCO's strict overlap. A box that is shifted or scaled by a fifth has under 0.7."""
SAME_EDGE_PIXELS = 1.0
"""No label is finer than a pixel, and that alone takes a box of six pixels under `SAME_IOU`. A mean drift of half of
it is what rounding to pixels gives."""
SAME_CONFIDENCE = 0.35
"""More takes a sure object to a coin toss, and no mAP notices if all confidences fall alike."""
SAME_ANGLE_DEGREES = (1.0, 10.0)
"""A box may turn by half its width over its length, in radians, which costs about `SAME_IOU`. These are the bounds:
a step of int8 is 0.7 degrees, and a square keeps that overlap however it is turned."""
KEYPOINT_SHARE = 0.1
"""Of the root of its box's area. COCO's OKS allows its labellers about that on a wrist or an elbow."""
KEYPOINT_INPUT_SHARES = (0.015, 0.03)
"""Bounds on that, as shares of the input's longer side: about four steps of an int8 output, however small the object,
and 19 pixels of 640, however large."""
KEYPOINT_LEAST_PIXELS = 4.0
"""Half a cell of YOLO's finest grid. Neighbouring cells place one keypoint so far apart, and noise picks among them."""
KEYPOINT_CONFIDENCE = 0.25
"""Half the way from certain to hidden."""
SAME_MASK_IOU = 0.85
"""Near ties apart. A mask that fills its box has 0.79 with the ellipse in it."""
OVERLAP_SLACK = 0.5
"""With no labels, the partners' mean IoU may lack this share of what the agreement may: 0.975 by default.

mAP50-95 spreads its limits over half of the IoU's range. So with the source's boxes as labels, the conversion then
scores about as much as the agreement must be.
"""

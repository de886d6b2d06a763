"""Fuse a TensorFlow detector, then convert it with tf2onnx: python to_onnx.py OUT.onnx"""

import sys
from pathlib import Path

import tensorflow as tf
import tf2onnx
from onnx import helper
from tensorflow.lite.python.convert import register_custom_opdefs

import fusedsl

DOMAIN = "com.example"

# tf2onnx loads the graph in TensorFlow, which needs the op's signature, though no kernel.
SIGNATURE = """
    name: "RpnProposals"
    input_arg { name: "rois" type_attr: "T" }
    input_arg { name: "cls_bg_prob" type_attr: "T" }
    input_arg { name: "img_size" type: DT_INT32 }
    output_arg { name: "sorted_box" type_attr: "T" }
    attr { name: "T" type: "type" }
    attr { name: "score_threshold" type: "float" }
    attr { name: "k" type: "int" }
    attr { name: "min_size" type: "float" }
    attr { name: "nms_threshold" type: "float" }
    attr { name: "post_nms_num" type: "int" }
    attr { name: "score_filter" type: "bool" }
    attr { name: "box_filter" type: "bool" }
    attr { name: "score_sigmoid" type: "bool" }
"""

detector = tf.compat.v1.GraphDef.FromString(Path(__file__).with_name("detector.pb").read_bytes())
rules = fusedsl.load_rules(enable=["ScopeRpnProposalsPass"])
fused = fusedsl.apply(rules, detector).model

register_custom_opdefs([SIGNATURE])
tf2onnx.convert.from_graph_def(
    fused,
    input_names=["image:0", "image_size:0"],
    output_names=["task_0/final_boxes:0"],
    custom_ops={"RpnProposals": DOMAIN},
    extra_opset=[helper.make_opsetid(DOMAIN, 1)],
    output_path=sys.argv[1] if len(sys.argv) > 1 else "detector.onnx",
)

"""An application of MONAI Deploy's stock bundle operator: `python stock_application.py BUNDLE RGB.npy MPP MASK.npy`."""

import sys

import numpy as np
from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Image, IOType, Operator
from monai.deploy.operators.monai_bundle_inference_operator import IOMapping, MonaiBundleInferenceOperator

BUNDLE, RGB, MPP, MASK = sys.argv[1:]


class ReadTile(Operator):
    def setup(self, spec):
        spec.output("image")

    def compute(self, op_input, op_output, context):
        op_output.emit(Image(np.load(RGB), {"mpp": float(MPP)}), "image")


class SaveMask(Operator):
    def setup(self, spec):
        spec.input("pred")

    def compute(self, op_input, op_output, context):
        np.save(MASK, op_input.receive("pred").asnumpy())


class StockApplication(Application):
    def compose(self):
        segment = MonaiBundleInferenceOperator(
            self,
            app_context=Application.init_app_context([]),
            bundle_path=BUNDLE,
            input_mapping=[IOMapping("image", Image, IOType.IN_MEMORY)],
            output_mapping=[IOMapping("pred", Image, IOType.IN_MEMORY)],
        )
        self.add_flow(ReadTile(self, CountCondition(self, 1)), segment, {("image", "image")})
        self.add_flow(segment, SaveMask(self), {("pred", "pred")})


if __name__ == "__main__":
    StockApplication([]).run()

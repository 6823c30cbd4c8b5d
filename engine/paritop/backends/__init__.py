"""The code that runs inside host workers. Nothing else may import it: it loads the runtimes.

Each runtime is a module named in `paritop.formats.registry` that defines:

    VERSION
    describe(path) -> ModelInfo
    Loaded(path, options: RuntimeOptions), with
        run(signature, inputs, output_names) -> list of arrays
        notes     what really runs the model, where that is worth telling
        reset()   optional: back to the initial state, faster than loading again
    inspect(path, signature, options: RuntimeOptions) -> an inspector, with
        graph() -> Graph
        probe(inputs, overrides, names) -> the real values of these tensors, by name, from the initial state.
                  Quantized ones are dequantized. Those that are no plain tensors, or cannot be reached, are left out.
                  Whatever reads a tensor in `overrides` gets that real value instead, while the value
                  returned for it is still the one that its own operator computes.
        weights(op name) -> its constants as float32, under these keys where it has them:
                  "kernel": [out, in / groups, *spatial], or [out, in], or for an LSTM [4 * hidden, in] with
                  the gates in the order input, forget, cell, output; "bias"; a norm's "variance" and "offset"
        expose(inputs, names, path) -> writes a model that returns these tensors, for a device to run. Gives the
                  inputs that it takes, each tensor's place among its outputs, and the values of those that are
                  inputs (ONNX and TFLite only)
        extract(op names, values, folder) -> the names of the inputs and of the outputs of the model that it
                  writes there (ONNX only)

They raise whatever the runtime raises, and UnavailableError for an option that this machine cannot honour.
"""

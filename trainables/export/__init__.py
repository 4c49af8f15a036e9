"""Write a trained model as a directory, an ONNX file or an ExecuTorch program, and read it."""

"""TensorFlow models. Only running one, or asking it for shapes, imports TensorFlow."""

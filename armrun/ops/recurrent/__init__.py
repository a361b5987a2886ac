"""LSTMs and other recurrent layers."""

"""An agent's turn as events, for any framework: the prompt, each step of the model, each row."""

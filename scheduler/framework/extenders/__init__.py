"""HTTP extenders, without the HTTP: the engine is handed a way to post bytes."""

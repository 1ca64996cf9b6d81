"""Reading a study in the browser. Nothing here opens the key: it has only what the readers may see."""

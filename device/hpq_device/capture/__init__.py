"""Where frames come from: cameras, URLs, videos, folders and the demo."""

"""Users' files to arrays and back: images, sound, text, labels and seeded noise."""

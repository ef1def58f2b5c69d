"""A module for each format, or family of formats. `formats.FORMATS` names the function that reads each."""

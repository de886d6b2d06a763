"""From the text of rule files to checked rules."""

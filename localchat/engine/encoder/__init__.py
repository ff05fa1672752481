"""The recall model on the CPU without torch, which alone would take longer to import than a question may wait."""

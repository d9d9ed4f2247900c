"""The pages of a flow: its picture, its nodes and its batches."""

"""Chat Completions and Responses for the scripted model, from OpenAI's SDK and others' documents.

A request is checked and then read into the Messages shape, which is what scripts see. A scripted
turn becomes Messages events, which a test may edit, and those are then streamed in this protocol.
"""

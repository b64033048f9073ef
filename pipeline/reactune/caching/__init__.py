"""Answers a request with the teacher's earlier reply to the same one, or to a rewording of it.

Steps are cached and not answers, so tools still run, and a new result is a new request.
"""

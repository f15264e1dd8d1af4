"""Replays whole tasks on real servers, and counts their input tokens: bench/search tasks"""

"""Tells what a notebook cell read, and which earlier names flowed into each variable that it changed."""

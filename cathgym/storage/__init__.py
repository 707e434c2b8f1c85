"""Versioned files, tables and safe output. Every package may import this one."""

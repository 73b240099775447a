"""The invoice line on huey, on DBOS and as bare file operations. Each is a program that prints the seconds it took."""

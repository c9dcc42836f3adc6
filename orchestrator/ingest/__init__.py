"""The workers' passes that sort tables into chunks, choose bins, and share rows among ranks."""

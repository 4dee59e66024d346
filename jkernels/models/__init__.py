"""What a fit returns, and how it scores new rows."""

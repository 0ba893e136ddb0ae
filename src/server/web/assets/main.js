import { startChat } from "./chat.js";
import { watchServer } from "./connection.js";
import { watchMetrics } from "./dashboard.js";
import { showRouting } from "./routing.js";

startChat();
const sampleMetrics = watchMetrics();
watchServer({ onExpertLoad: showRouting, onReady: sampleMetrics });
